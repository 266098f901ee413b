"""Statistics and lists for people: is memory paying, and where does a motif pay?"""
