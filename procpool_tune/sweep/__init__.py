"""The pure core: events and the time go in, records and commands come out. No I/O, no clock."""
