"""The faults and the operator's actions, and the schedule that orders them."""
