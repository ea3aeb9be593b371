kernel void add(global int* data, int amount) { data[get_global_id(0)] += amount; }

kernel void greet(int number) { printf("greeting %d from SPIR-V\n", number); }
