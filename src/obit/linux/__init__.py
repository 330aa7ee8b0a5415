"""The only package that knows the kernel."""
