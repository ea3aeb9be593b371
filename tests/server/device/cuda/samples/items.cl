__attribute__((noinline)) size_t outlined_id(uint axis) { return get_global_id(axis); }
kernel void ids(global ulong* out) {
  out[0]=get_global_id(0); out[1]=get_global_id(1); out[2]=get_global_id(2);
}
kernel void groups(global ulong* out) { out[0]=get_group_id(0); out[1]=get_group_id(1); out[2]=get_group_id(2);}
kernel void sizes(global ulong* out) { out[0]=get_global_size(0); out[1]=get_global_size(1); out[2]=get_global_size(2);}
kernel void counts(global ulong* out) { out[0]=get_num_groups(0); out[1]=get_num_groups(1); out[2]=get_num_groups(2);}
kernel void offsets(global ulong* out) { out[0]=get_global_offset(0); out[1]=get_global_offset(1); out[2]=get_global_offset(2); out[3]=get_work_dim();}
kernel void outlined(global ulong* out, uint axis) { out[0]=outlined_id(axis); }
