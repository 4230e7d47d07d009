#pragma once

#include "frameworks/common/decoder/section_writer.hpp"

// Each function writes one or more whole pieces.

namespace tutti::decoder {

void write_embeddings(SectionWriter& out);

/// The norm at the start of a residual branch, or before the head.
void write_input_norm(SectionWriter& out, Part part);
/// The norm at the end of a residual branch.
void write_output_norm(SectionWriter& out, Part part);

/// From the projections of queries, keys and values to that of the output. A `window` of 0 is none.
void write_attention(SectionWriter& out, Count window);
void write_mlp(SectionWriter& out);
void write_shared_expert(SectionWriter& out);
/// From the router to the experts' outputs being combined, with the shared expert.
void write_experts(SectionWriter& out);

void write_head_and_loss(SectionWriter& out);

}  // namespace tutti::decoder
