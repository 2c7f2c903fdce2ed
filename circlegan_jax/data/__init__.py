"""Sources of images, their decoding, and the stream of batches."""
