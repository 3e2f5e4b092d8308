"""The node: its link to the coordinator, its cache, and the dispatcher that fills its seats."""
