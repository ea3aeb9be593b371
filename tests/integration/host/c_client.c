// A program that has no C++ library until the driver brings one. It prints the status of a call that fails.

#define CL_TARGET_OPENCL_VERSION 300
#include <CL/cl.h>
#include <stdio.h>

int main(void) {
  cl_platform_id platform = NULL;
  if (clGetPlatformIDs(1, &platform, NULL) != CL_SUCCESS) return 1;
  printf("%d\n", clGetPlatformInfo(platform, 0, 0, NULL, NULL));
  return 0;
}
