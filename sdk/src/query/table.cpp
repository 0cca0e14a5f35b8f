#include "tensortap/sdk/table.h"

#include <algorithm>
#include <cmath>
#include <exception>
#include <functional>
#include <map>
#include <set>
#include <string_view>
#include <tuple>
#include <utility>

#include "query/huge_pages.h"
#include "tensortap/core/stat_field.h"
#include "tensortap/sdk/scan.h"
#include "tensortap/storage/id_map.h"

namespace tensortap::detail {
namespace {

struct TooManyRows : std::exception {};

/// A run is stored step by step, so its rows are dealt out by name and then put side by side.
class TableBuilder {
 public:
  explicit TableBuilder(const TableRequest& request) : most_rows_(request.most_rows) {
    if (request.names) names_.emplace(request.names->begin(), request.names->end());
    for (const std::string& stat : request.stats) fields_.push_back(&stat_field(stat));
  }

  void add(const ScannedRecord& record) {
    if (record.superseded) return;
    Group& group = group_of(record);
    if (!group.wanted) return;
    if (++rows_ > most_rows_) throw TooManyRows();
    if (group.rows.empty() || !is_of_type(record, table_.types[group.rows.back().type])) {
      group.type = type_of(record);
    }
    group.rows.push_back({record.step, record.seq, record.ns_since_epoch,
                          record.value.value_or(NAN), record.call, record.attempt, group.type,
                          record.lossy, record.value.has_value()});
    if (!record.stats) return;
    for (const StatField* field : fields_) group.stats.push_back(field->read(*record.stats));
  }

  void add_damage(const DamageError& error) { table_.damage.emplace_back(error.what()); }

  RecordTable finish() {
    std::erase_if(groups_, [](const auto& group) { return group.second.rows.empty(); });
    std::set<std::string> modes;
    for (const auto& [key, group] : groups_) modes.insert(std::get<1>(key));
    table_.modes.assign(modes.begin(), modes.end());
    table_.stats.resize(fields_.size());
    for (auto& [key, group] : groups_) append(key, std::exchange(group, {}));
    return std::move(table_);
  }

 private:
  using Key = std::tuple<std::string, std::string, int, Kind>;  // name, mode, rank
  struct TableRow {
    std::int64_t step;
    std::uint64_t seq;
    std::int64_t ns_since_epoch;
    double value;
    std::uint32_t call;
    std::int32_t attempt;
    std::uint32_t type;
    bool lossy;
    bool is_number;
  };
  struct Group {
    bool wanted = true;
    std::uint32_t type = 0;
    std::vector<TableRow> rows;
    std::vector<double> stats;  // by row, then by field
  };
  using Groups = std::map<Key, Group, std::less<>>;

  /// Most records are in the same group as the last one of their name.
  Group& group_of(const ScannedRecord& record) {
    if (std::pair(record.rank, record.attempt) != attempt_) {
      attempt_ = {record.rank, record.attempt};
      latest_places_ = {};
      latest_.clear();
    }
    if (latest_places_.get(record.name_id) == 0) {
      latest_.push_back(groups_.end());
      latest_places_.set(record.name_id, static_cast<std::uint32_t>(latest_.size()));
    }
    Groups::iterator& latest = latest_[latest_places_.get(record.name_id) - 1];
    if (latest == groups_.end() || std::get<1>(latest->first) != record.mode ||
        std::get<3>(latest->first) != record.kind) {
      latest = groups_.try_emplace(Key(record.name, record.mode, record.rank, record.kind)).first;
      latest->second.wanted = !names_ || names_->contains(record.name);
    }
    return latest->second;
  }

  static bool is_of_type(const ScannedRecord& record, const RecordTable::Type& type) {
    return record.dtype == type.dtype && std::ranges::equal(record.shape, type.shape) &&
           record.attributes == type.attributes;
  }

  std::uint32_t type_of(const ScannedRecord& record) {
    RecordTable::Type type{
        record.dtype, {record.shape.begin(), record.shape.end()}, std::string(record.attributes)};
    const auto [place, is_new] = types_.try_emplace({type.dtype, type.shape, type.attributes},
                                                    static_cast<std::uint32_t>(types_.size()));
    if (is_new) table_.types.push_back(std::move(type));
    return place->second;
  }

  void append(const Key& key, const Group& group) {
    const auto& [name, mode, rank, kind] = key;
    if (table_.names.empty() || table_.names.back() != name) table_.names.push_back(name);
    std::vector<std::size_t> order(group.rows.size());
    for (std::size_t i = 0; i < order.size(); ++i) order[i] = i;
    const auto place = [&](std::size_t i) {
      return std::pair(group.rows[i].step, group.rows[i].seq);
    };
    if (!std::ranges::is_sorted(order, {}, place)) std::ranges::sort(order, {}, place);

    const auto extend = [&]<typename T>(std::vector<T>& column, const auto& value_of) {
      if (column.empty()) reserve_huge(column, rows_);
      for (const std::size_t i : order) column.push_back(static_cast<T>(value_of(i)));
    };
    const auto repeat = [&](auto& column, auto value) {
      extend(column, [&](std::size_t) { return value; });
    };
    const auto copy = [&](auto& column, auto member) {
      extend(column, [&](std::size_t i) { return group.rows[i].*member; });
    };
    repeat(table_.name, table_.names.size() - 1);
    repeat(table_.mode, std::ranges::lower_bound(table_.modes, mode) - table_.modes.begin());
    repeat(table_.rank, rank);
    repeat(table_.kind, kind);
    copy(table_.type, &TableRow::type);
    copy(table_.attempt, &TableRow::attempt);
    copy(table_.step, &TableRow::step);
    copy(table_.call, &TableRow::call);
    copy(table_.seq, &TableRow::seq);
    copy(table_.ns_since_epoch, &TableRow::ns_since_epoch);
    copy(table_.lossy, &TableRow::lossy);
    copy(table_.is_number, &TableRow::is_number);
    copy(table_.value, &TableRow::value);
    for (std::size_t field = 0; field < fields_.size(); ++field) {
      extend(table_.stats[field], [&](std::size_t i) {
        return group.stats.empty() ? NAN : group.stats[(i * fields_.size()) + field];
      });
    }
  }

  std::size_t most_rows_;
  std::optional<std::set<std::string_view>> names_;
  std::vector<const StatField*> fields_;
  RecordTable table_;
  std::size_t rows_ = 0;
  Groups groups_;
  std::map<std::tuple<DType, std::vector<std::int64_t>, std::string>, std::uint32_t> types_;
  // Of the attempt in hand:
  std::pair<int, int> attempt_;
  IdMap latest_places_;  // by name: 1 + the place in latest_
  std::vector<Groups::iterator> latest_;
};

}  // namespace

std::optional<RecordTable> read_table(const Reader& reader, const TableRequest& request,
                                      const Query& query) {
  TableBuilder builder(request);
  std::function<void(const DamageError&)> on_damage;
  if (request.skips_damage) on_damage = [&](const DamageError& e) { builder.add_damage(e); };
  try {
    scan(
        reader, request.pattern, query, [&](const ScannedRecord& record) { builder.add(record); },
        on_damage);
  } catch (const TooManyRows&) {
    return std::nullopt;
  }
  return builder.finish();
}

}  // namespace tensortap::detail
