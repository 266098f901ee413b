"""One definition each of the same task, the same hardware, the same code and the same error."""
