"""From texts, images and sound to the arrays that a pretrained model takes, by its checkpoint's own settings."""
