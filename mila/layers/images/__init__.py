"""Layers that resize and augment images, and with them their masks, boxes and labels."""
