"""Kernels for real and complex f32 and f64 that sum in f64 on the Tensor Cores, at any alignment, with Stream-K."""
