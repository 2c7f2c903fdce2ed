"""Convolutions, norms, attention and residual blocks. Images and feature maps are NHWC; kernels are HWIO."""
