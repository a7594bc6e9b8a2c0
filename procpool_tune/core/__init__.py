"""The core: events and the time go in, records and commands come out. It does no I/O itself."""
