"""Images: JPEG and PNG files, or their bytes."""
