"""Calls an export without mlcore. This folder is copied into each MLflow model, so it imports nothing from outside."""
