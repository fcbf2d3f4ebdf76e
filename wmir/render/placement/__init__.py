"""Placements in generated homes: a held object, a destination, and what happens if the robot lowers it there."""
