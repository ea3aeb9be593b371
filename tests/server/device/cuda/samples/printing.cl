kernel void scalars(int i, float f, long l, char c) { printf("%d %5.2f %ld %hhd %s %c %%v\n", i, f, l, c, "text", c); }
kernel void vectors(float2 f) { printf("%v2hlf\n", f); }
kernel void quiet(global int* out) { *out = 3; }
