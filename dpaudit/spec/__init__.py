"""Specs: audits described in TOML or by flags. docs/specs.md describes the format."""
