"""The actors of the coordinator and the node: thin shells around the rules in `moorage.model`."""
