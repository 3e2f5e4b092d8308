"""Grants in, confined process out. `interface` is the contract; `backend` picks this system's."""
