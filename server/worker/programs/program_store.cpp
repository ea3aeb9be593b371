#include "server/worker/programs/program_store.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <set>
#include <tuple>
#include <vector>

#include <fmt/format.h>
#include <google/protobuf/io/zero_copy_stream_impl.h>
#include <openssl/sha.h>

#include "common/os/descriptor.hpp"

namespace clmux::server {
namespace {

/// Change it when a Compilation comes to mean something else.
constexpr std::string_view store_format = "1";
constexpr std::size_t digest_size = 2 * std::size_t{SHA256_DIGEST_LENGTH};
/// What a file counts as at least, which bounds their number.
constexpr std::uint64_t least_file_size = 64 << 10;

std::string digest_of(std::string_view bytes) {
  std::array<unsigned char, SHA256_DIGEST_LENGTH> digest{};
  // Keys that were all alike would give one program's code for another.
  if (::SHA256(reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size(), digest.data()) == nullptr)
    std::abort();
  return fmt::format("{:02x}", fmt::join(digest, ""));
}

std::string driver_text(const v1::Device& device) {
  std::set<std::string_view> settings;
  for (char** each = environ; *each != nullptr; ++each) {
    for (const std::string_view start : {"AMD_OCL_", "CL_CONFIG_", "IGC_", "OPENCL_LAYERS=", "POCL_", "RUSTICL_"}) {
      if (std::string_view{*each}.starts_with(start)) settings.emplace(*each);
    }
  }
  return fmt::format("{}\n{}\n{}\n{}\n{}\n{}\n{}", store_format, device.platform().version(), device.name(),
                     device.version(), device.driver_version(), fmt::join(device.extensions(), " "),
                     fmt::join(settings, "\n"));
}

}  // namespace

program_store::program_store(std::filesystem::path directory, const v1::Device& device, std::uint64_t capacity)
    : m_directory{std::move(directory)}, m_driver{driver_text(device)}, m_capacity{capacity}, m_written{capacity} {}

std::string program_store::key(std::initializer_list<std::string_view> parts) const {
  std::string whole = m_driver;
  for (const std::string_view part : parts) whole += digest_of(part);
  return digest_of(whole);
}

std::optional<internal::Compilation> program_store::find(const std::string& key) const {
  const common::descriptor file{::open((m_directory / key).c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)};
  if (!file) return std::nullopt;
  std::string bytes;
  google::protobuf::io::FileInputStream stream{file.get()};
  const void* piece = nullptr;
  for (int size = 0; stream.Next(&piece, &size);)
    bytes.append(static_cast<const char*>(piece), static_cast<std::size_t>(size));

  const std::string_view encoded = std::string_view{bytes}.substr(std::min(bytes.size(), digest_size));
  internal::Compilation made;
  if (!bytes.starts_with(digest_of(encoded)) || !made.ParseFromArray(encoded.data(), static_cast<int>(encoded.size())))
    return std::nullopt;
  ::futimens(file.get(), nullptr);
  return made;
}

void program_store::keep(const std::string& key, const internal::Compilation& made) {
  ::mkdir(m_directory.c_str(), S_IRWXU);
  const std::uint64_t size = std::max<std::uint64_t>(made.ByteSizeLong(), least_file_size);
  if ((m_written += size) > m_capacity / 16) {
    m_written = 0;
    make_room();
  }
  std::string draft = m_directory / "draft-XXXXXX";
  const common::descriptor file{::mkostemp(draft.data(), O_CLOEXEC)};
  if (!file) return;
  const std::string digest = digest_of(made.SerializeAsString());
  if (::write(file.get(), digest.data(), digest.size()) != std::ssize(digest) ||
      !made.SerializeToFileDescriptor(file.get()) || ::rename(draft.c_str(), (m_directory / key).c_str()) != 0)
    ::unlink(draft.c_str());
}

void program_store::forget(const std::string& key) const { ::unlink((m_directory / key).c_str()); }

void program_store::make_room() const {
  namespace fs = std::filesystem;
  std::vector<std::tuple<fs::file_time_type, std::uint64_t, fs::path>> files;
  std::error_code failure;
  for (fs::directory_iterator at{m_directory, failure}, end; at != end; at.increment(failure)) {
    const std::uint64_t size = at->file_size(failure);
    if (!failure) files.emplace_back(at->last_write_time(failure), std::max(size, least_file_size), at->path());
  }
  std::ranges::sort(files, std::greater{});
  std::uint64_t total = 0;
  for (const auto& [last_use, size, path] : files) {
    if ((total += size) > m_capacity) fs::remove(path, failure);
  }
}

}  // namespace clmux::server
