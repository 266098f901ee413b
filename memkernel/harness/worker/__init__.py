"""Code that runs inside the sandbox. It needs only the standard library, torch and triton."""
