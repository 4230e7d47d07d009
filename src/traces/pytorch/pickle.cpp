#include "traces/pytorch/pickle.hpp"

#include <fmt/core.h>

#include <bit>
#include <deque>
#include <map>

#include "io/limits.hpp"
#include "io/place.hpp"

namespace tutti {
namespace {

/// Runs the data instructions of Python's pickle machine. Its objects may be shared and changed after they are stored,
/// so they form a graph first and become a tree at the end.
class Unpickler {
 public:
  Unpickler(std::string_view bytes, std::string_view source, std::string_view skipped_key)
      : bytes_(bytes), place_{source, 0, "byte"}, skipped_key_(skipped_key) {}

  Value run() {
    for (;;) {
      place_.number = static_cast<Count>(at_);
      const auto code = static_cast<unsigned char>(take(1)[0]);
      if (code == '.') return tree(top(), 0);
      if (!scalar(code) && !container(code) && !bookkeeping(code)) {
        place_.reject(
            fmt::format("the pickle holds the instruction {:#04x}, which is not plain data; tutti never "
                        "imports or calls what a pickle names",
                        code));
      }
      if (std::ssize(objects_) + std::ssize(stack_) + std::ssize(marks_) + std::ssize(memo_) > limits::values) {
        place_.reject(fmt::format("holds more than the limit of {} values", limits::values));
      }
    }
  }

 private:
  using Index = std::uint32_t;
  enum class Shape : std::uint8_t { scalar, list, dict };
  struct Object {
    Shape shape = Shape::scalar;
    Value scalar;
    std::vector<Index> items;  ///< Of a dict: keys and values in turn.
  };

  std::string_view take(std::uint64_t count) {
    if (count > bytes_.size() - at_) place_.reject("the pickle is cut short");
    at_ += count;
    return bytes_.substr(at_ - count, count);
  }

  std::uint64_t little_endian(std::size_t width) {
    std::uint64_t number = 0;
    const std::string_view digits = take(width);
    for (std::size_t i = width; i-- > 0;) number = (number << 8U) | static_cast<unsigned char>(digits[i]);
    return number;
  }

  Value signed_integer(std::uint64_t width) {
    if (width > sizeof(Count)) {  // Thread ids can pass 63 bits.
      take(width);
      return {};
    }
    const std::uint64_t unused_bits = 64 - (8 * width);
    return width == 0 ? 0 : static_cast<Count>(little_endian(width) << unused_bits) >> unused_bits;
  }

  bool push(Object object) {
    stack_.push_back(static_cast<Index>(objects_.size()));
    objects_.push_back(std::move(object));
    return true;
  }
  bool push_scalar(Value value) { return push({.scalar = std::move(value)}); }

  Index top() const {
    if (stack_.empty()) place_.reject("the pickle uses a value that it has not made");
    return stack_.back();
  }

  std::vector<Index> pop(std::size_t count) {
    if (count > stack_.size()) place_.reject("the pickle uses a value that it has not made");
    std::vector<Index> items(stack_.end() - static_cast<std::ptrdiff_t>(count), stack_.end());
    stack_.resize(stack_.size() - count);
    return items;
  }

  std::vector<Index> pop_to_mark() {
    if (marks_.empty()) place_.reject("the pickle uses a mark that it has not set");
    const std::size_t mark = marks_.back();
    marks_.pop_back();
    return pop(stack_.size() - mark);
  }

  bool extend(Shape shape, const std::vector<Index>& items) {
    Object& target = objects_[top()];
    if (target.shape != shape || (shape == Shape::dict && items.size() % 2 != 0)) {
      place_.reject("the pickle adds items to a value that cannot hold them");
    }
    target.items.insert(target.items.end(), items.begin(), items.end());
    return true;
  }

  bool recall(std::uint64_t key) {
    const auto stored = memo_.find(key);
    if (stored == memo_.end()) place_.reject("the pickle recalls a value that it has not stored");
    stack_.push_back(stored->second);
    return true;
  }

  bool store(std::uint64_t key) {
    memo_[key] = top();
    return true;
  }

  // The comments give the instructions' names in Python's pickletools.
  bool scalar(unsigned code) {
    switch (code) {
      case 'N':  // NONE
        return push_scalar({});
      case 0x88:  // NEWTRUE
      case 0x89:  // NEWFALSE
        return push_scalar(code == 0x88);
      case 'K':  // BININT1
      case 'M':  // BININT2
        return push_scalar(little_endian(code == 'K' ? 1 : 2));
      case 'J':  // BININT
        return push_scalar(signed_integer(4));
      case 0x8a:  // LONG1
        return push_scalar(signed_integer(little_endian(1)));
      case 'G':  // BINFLOAT
        return push_scalar(std::bit_cast<double>(__builtin_bswap64(little_endian(8))));
      case 0x8c:  // SHORT_BINUNICODE
      case 'C':   // SHORT_BINBYTES
      case 'U':   // SHORT_BINSTRING
        return push_scalar(take(little_endian(1)));
      case 'X':  // BINUNICODE
      case 'B':  // BINBYTES
      case 'T':  // BINSTRING
        return push_scalar(take(little_endian(4)));
      default:
        return false;
    }
  }

  bool container(unsigned code) {
    switch (code) {
      case ']':  // EMPTY_LIST
      case ')':  // EMPTY_TUPLE
        return push({.shape = Shape::list});
      case '}':  // EMPTY_DICT
        return push({.shape = Shape::dict});
      case 't':  // TUPLE
        return push({.shape = Shape::list, .items = pop_to_mark()});
      case 0x85:  // TUPLE1
      case 0x86:  // TUPLE2
      case 0x87:  // TUPLE3
        return push({.shape = Shape::list, .items = pop(code - 0x84)});
      case 'a':  // APPEND
        return extend(Shape::list, pop(1));
      case 'e':  // APPENDS
        return extend(Shape::list, pop_to_mark());
      case 's':  // SETITEM
        return extend(Shape::dict, pop(2));
      case 'u':  // SETITEMS
        return extend(Shape::dict, pop_to_mark());
      default:
        return false;
    }
  }

  bool bookkeeping(unsigned code) {
    switch (code) {
      case 0x80:  // PROTO
      case 0x95:  // FRAME
        take(code == 0x80 ? 1 : 8);
        return true;
      case '(':  // MARK
        marks_.push_back(stack_.size());
        return true;
      case 'q':  // BINPUT
      case 'r':  // LONG_BINPUT
        return store(little_endian(code == 'q' ? 1 : 4));
      case 0x94:  // MEMOIZE
        return store(memo_.size());
      case 'h':  // BINGET
      case 'j':  // LONG_BINGET
        return recall(little_endian(code == 'h' ? 1 : 4));
      default:
        return false;
    }
  }

  Value tree(Index index, int depth) {
    constexpr Count growth_allowed = 32;  // A short reference to a stored key or name becomes a whole value.
    const Object& object = objects_[index];
    tree_bytes_ += Count{sizeof(Value)} + (object.scalar.is_string() ? std::ssize(object.scalar.as_string()) : 0);
    if (depth > limits::nesting) place_.reject(fmt::format("nested deeper than the limit of {}", limits::nesting));
    if (tree_bytes_ > limits::aliased_bytes + (growth_allowed * std::ssize(bytes_))) {
      place_.reject(fmt::format("its references expand to more than {} times its size", growth_allowed));
    }
    if (object.shape == Shape::scalar) return object.scalar;
    if (object.shape == Shape::list) {
      Value::Array list;
      for (const Index item : object.items) list.push_back(tree(item, depth + 1));
      return list;
    }
    Value::Object dict;
    for (std::size_t i = 0; i < object.items.size(); i += 2) {
      std::string key = tree(object.items[i], depth + 1).to_text();
      if (key != skipped_key_) dict.emplace_back(std::move(key), tree(object.items[i + 1], depth + 1));
    }
    return dict;
  }

  std::string_view bytes_;
  Place place_;
  std::string_view skipped_key_;
  std::size_t at_ = 0;
  std::deque<Object> objects_;
  std::vector<Index> stack_;
  std::vector<std::size_t> marks_;
  std::map<std::uint64_t, Index> memo_;
  Count tree_bytes_ = 0;
};

}  // namespace

Value parse_pickle(std::string_view bytes, std::string_view source, std::string_view skipped_key) {
  return Unpickler(bytes, source, skipped_key).run();
}

}  // namespace tutti
