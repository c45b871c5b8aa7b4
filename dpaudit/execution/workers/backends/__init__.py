"""One file for each worker back end. To add one, subclass `Pool` and extend `make_pool`."""
