"""The log that `log=` writes, from which an audit resumes or is extended."""
