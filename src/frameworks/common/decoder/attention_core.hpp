#pragma once

#include "frameworks/common/decoder/section_writer.hpp"

namespace tutti::decoder {

/// Elements of one rank's queries, keys, values and outputs.
struct HeadElems {
  Count queries = 0;
  Count keys = 0;
  Count values = 0;
  Count outputs = 0;
};

HeadElems head_elems(const Setting& setting);

/// From queries, keys and values to the heads' outputs, forward and backward, with the context-parallel traffic. It
/// saves all four.
void write_attention_core(SectionWriter& out, Count window);

}  // namespace tutti::decoder
