#pragma once

#include <iosfwd>

#include "measure/grad_reduce.hpp"
#include "tutti/base/value.hpp"

namespace tutti {

Value grad_reduce_value(const Model& model, const GradReduceBench& bench, const GradReduceResult& result);

/// `data` is a `grad_reduce_value`.
void print_grad_reduce(const Value& data, std::ostream& out);

}  // namespace tutti
