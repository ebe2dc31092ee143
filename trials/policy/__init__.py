"""A trained policy after its trial: examined on the test segment, exported, and run on new bars."""
