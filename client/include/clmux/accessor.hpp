#pragma once

#include "clmux/buffer.hpp"
#include "clmux/detail/accessor_base.hpp"

namespace clmux {

/// A command's use of a buffer. A kernel sees a pointer to the buffer's start; a host task indexes the accessor itself.
/// One made without a handler is a placeholder, which a command group must `require`.
template <typename T, int Dimensions, access_mode Mode, target Target>
class accessor : public detail::typed_accessor<T, Dimensions, Mode> {
  using base = detail::typed_accessor<T, Dimensions, Mode>;
  using source = typename base::source_type;
  using tag = mode_target_tag_t<Mode, Target>;
  using shape = range<Dimensions>;
  using corner = id<Dimensions>;

 public:
  accessor() = default;

  accessor(source& data, handler& group, const property_list& properties = {})
      : accessor{data, group, data.get_range(), corner{}, properties} {}
  accessor(source& data, handler& group, tag, const property_list& properties = {})
      : accessor{data, group, properties} {}
  accessor(source& data, handler& group, shape part, const property_list& properties = {})
      : accessor{data, group, part, corner{}, properties} {}
  accessor(source& data, handler& group, shape part, tag, const property_list& properties = {})
      : accessor{data, group, part, properties} {}
  accessor(source& data, handler& group, shape part, corner offset, const property_list& properties = {})
      : base{data, &group, part, offset, properties} {}
  accessor(source& data, handler& group, shape part, corner offset, tag, const property_list& properties = {})
      : accessor{data, group, part, offset, properties} {}

  accessor(source& data, const property_list& properties = {})
      : accessor{data, data.get_range(), corner{}, properties} {}
  accessor(source& data, tag, const property_list& properties = {}) : accessor{data, properties} {}
  accessor(source& data, shape part, const property_list& properties = {})
      : accessor{data, part, corner{}, properties} {}
  accessor(source& data, shape part, tag, const property_list& properties = {}) : accessor{data, part, properties} {}
  accessor(source& data, shape part, corner offset, const property_list& properties = {})
      : base{data, static_cast<handler*>(nullptr), part, offset, properties} {}
  accessor(source& data, shape part, corner offset, tag, const property_list& properties = {})
      : accessor{data, part, offset, properties} {}

  template <typename U, access_mode OtherMode, detail::if_weakens<T, Mode, U, OtherMode> = 0>
  accessor(const accessor<U, Dimensions, OtherMode, Target>& other) : base{other} {}

  using base::is_placeholder;
};

template <typename T, int D, typename A>
accessor(buffer<T, D, A>&, const property_list& = {}) -> accessor<T, D>;
template <typename T, int D, typename A, access_mode M, target G>
accessor(buffer<T, D, A>&, mode_target_tag_t<M, G>, const property_list& = {}) -> accessor<T, D, M, G>;
template <typename T, int D, typename A>
accessor(buffer<T, D, A>&, range<D>, const property_list& = {}) -> accessor<T, D>;
template <typename T, int D, typename A, access_mode M, target G>
accessor(buffer<T, D, A>&, range<D>, mode_target_tag_t<M, G>, const property_list& = {}) -> accessor<T, D, M, G>;
template <typename T, int D, typename A>
accessor(buffer<T, D, A>&, range<D>, id<D>, const property_list& = {}) -> accessor<T, D>;
template <typename T, int D, typename A, access_mode M, target G>
accessor(buffer<T, D, A>&, range<D>, id<D>, mode_target_tag_t<M, G>, const property_list& = {}) -> accessor<T, D, M, G>;
template <typename T, int D, typename A>
accessor(buffer<T, D, A>&, handler&, const property_list& = {}) -> accessor<T, D>;
template <typename T, int D, typename A, access_mode M, target G>
accessor(buffer<T, D, A>&, handler&, mode_target_tag_t<M, G>, const property_list& = {}) -> accessor<T, D, M, G>;
template <typename T, int D, typename A>
accessor(buffer<T, D, A>&, handler&, range<D>, const property_list& = {}) -> accessor<T, D>;
template <typename T, int D, typename A, access_mode M, target G>
accessor(buffer<T, D, A>&, handler&, range<D>, mode_target_tag_t<M, G>, const property_list& = {})
    -> accessor<T, D, M, G>;
template <typename T, int D, typename A>
accessor(buffer<T, D, A>&, handler&, range<D>, id<D>, const property_list& = {}) -> accessor<T, D>;
template <typename T, int D, typename A, access_mode M, target G>
accessor(buffer<T, D, A>&, handler&, range<D>, id<D>, mode_target_tag_t<M, G>, const property_list& = {})
    -> accessor<T, D, M, G>;

template <typename T, int D, access_mode M, target G>
struct is_property_of<property::no_init, accessor<T, D, M, G>> : std::true_type {};
template <typename T, int D, access_mode M, target G>
struct is_property_of<property::buffer::buffer_location, accessor<T, D, M, G>> : std::true_type {};
template <typename T, int D, access_mode M, target G>
struct is_property_of<property::buffer::mem_channel, accessor<T, D, M, G>> : std::true_type {};

}  // namespace clmux

template <typename T, int Dimensions, clmux::access_mode Mode, clmux::target Target>
struct std::hash<clmux::accessor<T, Dimensions, Mode, Target>> : clmux::detail::handle_hash {};
