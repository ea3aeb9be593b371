// An OpenCL program that takes one command on each line, and answers with one line: a number, or "error" and a status.
// Its kernels take one buffer, and their result is its first int.

#include <fstream>
#include <iostream>
#include <sstream>
#include <utility>

#include "tests/support/opencl/bindings.hpp"

namespace clmux::test {
namespace {

class builder {
 public:
  std::string obey(const std::string& line) {
    std::istringstream words{line};
    std::string command;
    std::string subject;
    std::string options;
    words >> command >> subject;
    std::getline(words, options);
    if (command == "run") return std::to_string(result_after(launch(subject, {})));
    if (command == "end_gate") {
      m_gate.setStatus(CL_COMPLETE);
      return std::to_string(result_after(m_gated));
    }
    if (command == "names") return m_program.getInfo<CL_PROGRAM_KERNEL_NAMES>();
    if (command == "type") return std::to_string(m_program.getBuildInfo<CL_PROGRAM_BINARY_TYPE>(m_device));
    if (command == "parameter") return cl::Kernel{m_program, subject.c_str()}.getArgInfo<CL_KERNEL_ARG_NAME>(0);
    if (command == "device") return describe_device();
    change(command, subject, options);
    return "done";
  }

  [[nodiscard]] std::string log() const { return m_program.getBuildInfo<CL_PROGRAM_BUILD_LOG>(m_device); }

 private:
  void change(const std::string& command, const std::string& subject, const std::string& options) {
    if (command == "run_after_gate") {
      m_gate = cl::UserEvent{m_context};
      m_gated = launch(subject, {m_gate});
    } else if (command == "save") {
      const auto binary = m_program.getInfo<CL_PROGRAM_BINARIES>().at(0);
      std::ofstream{subject, std::ios::binary} << std::string{binary.begin(), binary.end()};
    } else if (command == "link") {
      m_program = cl::linkProgram(std::exchange(m_objects, {}), subject.c_str());
    } else if (command == "build" || command == "compile") {
      m_program = cl::Program{m_context, text_of(subject)};
      command == "build" ? m_program.build(options.c_str()) : m_program.compile(options.c_str());
    } else {
      const std::string binary = text_of(subject);
      m_program = cl::Program{m_context, {m_device}, {{binary.begin(), binary.end()}}};
      if (command == "load") m_program.build("");
    }
    if (command == "compile" || command == "load_object") m_objects.push_back(m_program);
  }

  static std::string text_of(const std::string& path) {
    std::ifstream file{path, std::ios::binary};
    return {std::istreambuf_iterator<char>{file}, {}};
  }

  cl::Event launch(const std::string& name, const std::vector<cl::Event>& awaited) {
    m_out = cl::Buffer{m_context, CL_MEM_READ_WRITE, sizeof(cl_int)};
    cl::Kernel kernel{m_program, name.c_str()};
    kernel.setArg(0, m_out);
    cl::Event done;
    m_queue.enqueueNDRangeKernel(kernel, cl::NullRange, 1, cl::NullRange, &awaited, &done);
    return done;
  }

  [[nodiscard]] cl_int result_after(const cl::Event& launched) const {
    launched.wait();
    cl_int value = 0;
    m_queue.enqueueReadBuffer(m_out, CL_TRUE, 0, sizeof value, &value);
    return value;
  }

  [[nodiscard]] std::string describe_device() const {
    std::ostringstream text;
    text << m_device.getInfo<CL_DEVICE_VERSION>() << "; multiple "
         << m_device.getInfo<CL_DEVICE_PREFERRED_WORK_GROUP_SIZE_MULTIPLE>() << "; atomics "
         << m_device.getInfo<CL_DEVICE_ATOMIC_MEMORY_CAPABILITIES>() << ' '
         << m_device.getInfo<CL_DEVICE_ATOMIC_FENCE_CAPABILITIES>() << "; C";
    for (const cl_name_version& each : m_device.getInfo<CL_DEVICE_OPENCL_C_ALL_VERSIONS>())
      text << ' ' << CL_VERSION_MAJOR(each.version) << '.' << CL_VERSION_MINOR(each.version);
    text << ';';
    for (const cl_name_version& each : m_device.getInfo<CL_DEVICE_OPENCL_C_FEATURES>()) text << ' ' << each.name;
    return text.str();
  }

  cl::Device m_device = opencl_devices().at(0);
  cl::Context m_context{m_device};
  cl::CommandQueue m_queue{m_context, m_device};
  cl::Program m_program;
  std::vector<cl::Program> m_objects;
  cl::Buffer m_out;
  cl::UserEvent m_gate;
  cl::Event m_gated;
};

}  // namespace
}  // namespace clmux::test

int main() {
  clmux::test::builder client;
  for (std::string line; std::getline(std::cin, line);) {
    try {
      std::cout << client.obey(line) << std::endl;
    } catch (const cl::Error& error) {
      if (error.err() == CL_BUILD_PROGRAM_FAILURE) std::cerr << client.log() << std::endl;
      std::cout << "error " << error.err() << std::endl;
    }
  }
}
