"""The coordinator: the record, the scheduler, and the gateway that nodes dial."""
