constant int table[4] = {1, 2, 3, 5};
constant char* constant names[2] = {"a", "b"};
constant sampler_t unused = CLK_NORMALIZED_COORDS_FALSE;
typedef struct { char c; long l; short s[3]; } mixed;
__attribute__((noinline)) int pick(constant int* from, local int* scratch, int at) { return from[at] + scratch[at]; }
kernel void spaces(global int* out, constant int* given, local int* first, local double4* second, int at) {
  local int own[5];
  own[get_local_id(0)] = given[at]; first[get_local_id(0)] = table[at]; second[at] = (double4)(at);
  barrier(CLK_LOCAL_MEM_FENCE);
  out[get_global_id(0)] = own[at] + first[at] + second[0].y + pick(at ? given : table, at > 1 ? own : first, at) + names[at][0] + vload4(at,given).y;
}
kernel __attribute__((reqd_work_group_size(4, 2, 1))) void values(global long* out, char c, short s, float3 f, mixed m, double16 d, uchar2 u, global int* restrict const r) {
  *out = c + s + f.z + m.l + m.s[2] + d.sf + u.y + atomic_inc(r);
}
kernel void nothing() {}
