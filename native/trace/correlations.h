// CUPTI before 13.1 Update 1 can give all of a thread's graph launches, and their work, one correlation id from its
// second session on. Here each such launch gets an id of its own, which its work takes in order. CUPTI's later ids move
// up to make room, so that ids still rise with the launches.
#pragma once

#include <algorithm>
#include <cstdint>
#include <deque>
#include <mutex>
#include <unordered_map>
#include <vector>

namespace rooftune {

class Correlations {
public:
  uint32_t of_call(uint32_t id) {
    std::lock_guard lock(mutex_);
    highest_ = std::max(highest_, id);
    return moved(id);
  }

  // `previous` is CUPTI's id of the thread's last graph launch, or negative.
  uint32_t of_graph_launch(uint32_t id, int64_t previous) {
    std::lock_guard lock(mutex_);
    if (auto last = launches_.find(previous); previous != id && last != launches_.end() && !last->second.is_repeated)
      launches_.erase(last);
    Launches &same = launches_[id];
    if (!(same.is_repeated = previous == id))
      return highest_ = std::max(highest_, id), same.waiting.emplace_back(moved(id));
    inserted_after_.push_back(highest_);
    return same.waiting.emplace_back(highest_ + moved_by_ + inserted_after_.size());
  }

  // Records come in the order of the launches, so a graph's launch begins where its first node comes again.
  uint32_t of_work(uint32_t id, uint32_t graph, uint64_t node) {
    std::lock_guard lock(mutex_);
    auto found = graph ? launches_.find(id) : launches_.end();
    if (found == launches_.end())
      return moved(id);
    Launches &same = found->second;
    if ((graph != same.graph || node == same.first_node) && !same.waiting.empty()) {
      same.current = same.waiting.front(), same.graph = graph, same.first_node = node;
      same.waiting.pop_front();
    }
    return same.current;
  }

  // Call it when no work is left to arrive.
  void forget() {
    std::lock_guard lock(mutex_);
    moved_by_ += inserted_after_.size();
    launches_.clear(), inserted_after_.clear();
  }

private:
  struct Launches { // With one id of CUPTI's.
    std::deque<uint32_t> waiting;
    uint32_t current = 0, graph = 0;
    uint64_t first_node = 0;
    bool is_repeated = false;
  };

  uint32_t moved(uint32_t id) const {
    return id + moved_by_ + (std::lower_bound(inserted_after_.begin(), inserted_after_.end(), id) - inserted_after_.begin());
  }

  std::mutex mutex_;
  std::unordered_map<int64_t, Launches> launches_;
  std::vector<uint32_t> inserted_after_;
  uint32_t highest_ = 0, moved_by_ = 0;
};

} // namespace rooftune
