__device__ float twice(float v) { return 2 * v; }
