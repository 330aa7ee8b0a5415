"""TORQUE: its commands, prologue and epilogue."""
