"""The web pages: rendered here, with nothing fetched from elsewhere."""
