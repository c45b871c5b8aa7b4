"""Estimates of an audit's statistical power. They can block a pass, but never cause a violation."""
