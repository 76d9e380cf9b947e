"""Compilation, threads and the numerical building blocks of every kernel."""
