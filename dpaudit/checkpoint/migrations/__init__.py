"""Support for logs that earlier releases wrote. serialization/migrations/ reads their values."""
