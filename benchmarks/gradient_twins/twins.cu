// Hand-written backward kernels, with 32-bit indices and no checks. Like derived ones, they take the kernel's inputs.
#define KERNEL extern "C" __global__
#define R __restrict__
#define X (int)(blockIdx.x * blockDim.x + threadIdx.x)
#define Y (int)(blockIdx.y * blockDim.y + threadIdx.y)
#define COLUMNS for (int c = threadIdx.x; c < n; c += 256)

template <class Combine> __device__ inline float over_block(float v, Combine combine) {
    __shared__ float parts[8];
    for (int d = 16; d; d /= 2) v = combine(v, __shfl_xor_sync(~0u, v, d));
    __syncthreads();
    if (threadIdx.x % 32 == 0) parts[threadIdx.x / 32] = v;
    __syncthreads();
    v = parts[0];
    for (int k = 1; k < 8; k++) v = combine(v, parts[k]);
    return v;
}
__device__ inline float block_sum(float v) { return over_block(v, [](float a, float b) { return a + b; }); }
__device__ inline float block_max(float v) { return over_block(v, [](float a, float b) { return fmaxf(a, b); }); }

KERNEL void swiglu(const float* R gate, const float* R up, const float* R dy, float* R dgate, float* R dup, int n) {
    int i = X;
    if (i >= n) return;
    float g = gate[i], s = 1 / (1 + expf(-g));
    dup[i] = dy[i] * g * s;
    dgate[i] = dy[i] * up[i] * s * (1 + g * (1 - s));
}

KERNEL void rms_norm(const float* R x, const float* R weight, const float* R dy, float* R dx, float* R dweight, int n) {
    int row = blockIdx.x * n;
    float squares = 0, dot = 0;
    COLUMNS {
        squares += x[row + c] * x[row + c];
        dot += dy[row + c] * weight[c] * x[row + c];
    }
    float scale = rsqrtf(block_sum(squares) / n + 1e-6f), pull = block_sum(dot) * scale * scale * scale / n;
    COLUMNS {
        dx[row + c] = dy[row + c] * weight[c] * scale - x[row + c] * pull;
        atomicAdd(&dweight[c], dy[row + c] * x[row + c] * scale);
    }
}

KERNEL void softmax(const float* R x, const float* R dy, float* R dx, int n) {
    int row = blockIdx.x * n;
    float top = -INFINITY, total = 0, dot = 0;
    COLUMNS top = fmaxf(top, x[row + c]);
    top = block_max(top);
    COLUMNS {
        float e = expf(x[row + c] - top);
        total += e;
        dot += e * dy[row + c];
    }
    float scale = 1 / block_sum(total), mean = block_sum(dot) * scale;
    COLUMNS dx[row + c] = expf(x[row + c] - top) * scale * (dy[row + c] - mean);
}

KERNEL void stencil(const float* R dy, float* R dx, int h, int w) {
    int i = Y, j = X;
    if (i >= h || j >= w) return;
    auto at = [=](int a, int b) { return a > 0 && a < h - 1 && b > 0 && b < w - 1 ? dy[a * w + b] : 0.0f; };
    dx[i * w + j] = at(i - 1, j) + at(i + 1, j) + at(i, j - 1) + at(i, j + 1) - 4 * at(i, j);
}

KERNEL void gather(const int* R ids, const float* R dy, float* R dtable, int n, int d) {
    int i = Y, j = X;
    if (i < n && j < d) atomicAdd(&dtable[ids[i] * d + j], dy[i * d + j]);
}
