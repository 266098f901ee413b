"""Answers a question: finds candidates, orders them and explains each one."""
