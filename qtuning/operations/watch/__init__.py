"""Watched sources: what is new in a folder, a bucket or a repository, and adding it."""
