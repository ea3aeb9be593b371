#pragma once

#include "clmux/buffer.hpp"
#include "clmux/detail/accessor_base.hpp"

namespace clmux {

/// The program's own use of a buffer. Construction waits for the earlier commands that conflict with it, and throws if
/// one of them failed to produce the contents. Later ones wait until its last copy is destroyed.
template <typename T, int Dimensions, access_mode Mode>
class host_accessor : public detail::typed_accessor<T, Dimensions, Mode> {
  using base = detail::typed_accessor<T, Dimensions, Mode>;
  using source = typename base::source_type;
  using tag = mode_tag_t<Mode>;
  using shape = range<Dimensions>;
  using corner = id<Dimensions>;

 public:
  host_accessor() = default;

  host_accessor(source& data, const property_list& properties = {})
      : host_accessor{data, data.get_range(), corner{}, properties} {}
  host_accessor(source& data, tag, const property_list& properties = {}) : host_accessor{data, properties} {}
  host_accessor(source& data, shape part, const property_list& properties = {})
      : host_accessor{data, part, corner{}, properties} {}
  host_accessor(source& data, shape part, tag, const property_list& properties = {})
      : host_accessor{data, part, properties} {}
  host_accessor(source& data, shape part, corner offset, const property_list& properties = {})
      : base{data, detail::on_host{}, part, offset, properties} {}
  host_accessor(source& data, shape part, corner offset, tag, const property_list& properties = {})
      : host_accessor{data, part, offset, properties} {}

  template <typename U, access_mode OtherMode, detail::if_weakens<T, Mode, U, OtherMode> = 0>
  host_accessor(const host_accessor<U, Dimensions, OtherMode>& other) : base{other} {}
};

template <typename T, int D, typename A>
host_accessor(buffer<T, D, A>&, const property_list& = {}) -> host_accessor<T, D>;
template <typename T, int D, typename A, access_mode M>
host_accessor(buffer<T, D, A>&, mode_tag_t<M>, const property_list& = {}) -> host_accessor<T, D, M>;
template <typename T, int D, typename A>
host_accessor(buffer<T, D, A>&, range<D>, const property_list& = {}) -> host_accessor<T, D>;
template <typename T, int D, typename A, access_mode M>
host_accessor(buffer<T, D, A>&, range<D>, mode_tag_t<M>, const property_list& = {}) -> host_accessor<T, D, M>;
template <typename T, int D, typename A>
host_accessor(buffer<T, D, A>&, range<D>, id<D>, const property_list& = {}) -> host_accessor<T, D>;
template <typename T, int D, typename A, access_mode M>
host_accessor(buffer<T, D, A>&, range<D>, id<D>, mode_tag_t<M>, const property_list& = {}) -> host_accessor<T, D, M>;

template <typename T, int D, access_mode M>
struct is_property_of<property::no_init, host_accessor<T, D, M>> : std::true_type {};

}  // namespace clmux

template <typename T, int Dimensions, clmux::access_mode Mode>
struct std::hash<clmux::host_accessor<T, Dimensions, Mode>> : clmux::detail::handle_hash {};
