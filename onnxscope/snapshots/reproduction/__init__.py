"""Minimal reproductions: what to show, the smallest model that shows it, and its files."""
