"""From scheduled loops to the accelerator's instructions."""
