constant sampler_t nearest = CLK_NORMALIZED_COORDS_FALSE | CLK_FILTER_NEAREST;
__attribute__((noinline)) float4 look(read_only image2d_t in) { return read_imagef(in, nearest, (int2)(0, 0)); }
kernel void reads(read_only image2d_t in, global float4* out) { *out = read_imagef(in, nearest, (int2)(0, 0)); }
kernel void samples(read_only image2d_t in, sampler_t how, global float4* out) { *out = read_imagef(in, how, (float2)(0, 0))+look(in); }
kernel void writes(write_only image2d_t out) { write_imagef(out, (int2)(0, 0), 1); }
kernel void ignores(sampler_t how, global int* out) { *out = 1; }
kernel void plain(global int* out) { *out = 2; }
