"""The non-local stage of denoising."""
