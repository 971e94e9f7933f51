// The MMAs of FP8 with promoted sums. Tensor Cores keep only about 14 bits of an FP8 sum, and truncate. So each layer's
// sum starts from zero, and is added to the total in f32. Meanwhile the SM's other consumers have the Tensor Cores.
//
// They idle if this consumer needs longer from the end of its MMAs to the start of its next ones than the others' MMAs
// take. So nothing but the additions lies there: a caller does all else between `start` and `complete`.

// One MMA is PIECE patches wide.
template <int PIECE> class Promoter : StageReader {
 public:
  INLINE Promoter(const Arguments& arguments, ClusterRank rank, int warp)
      : StageReader(rank, arguments.stages, warp), in_turns(CONSUMERS == 2 && arguments.in_turns) {
    pass_turn_to(0, in_turns && warp >= 4);
  }

  // Starts the first MMAs of the next stage, which run asynchronously.
  INLINE void start() {
    if (__builtin_expect(!is_full, false)) ring.full().wait(ring.parity);
    wait_for_turn(warp / 4, in_turns);
    multiply_piece(0);
    pass_turn_to(1 - warp / 4, in_turns);
  }

  // Adds all products of the stage that was started to the sums, and releases it to the producer.
  INLINE void complete(Patch (&sums)[COLUMNS]) {
    const StageFactors factors(ring.stage, stages, warp);
    // While MMAs keep shared memory busy, an arrival can overtake a load, which then finds the next stage's factor.
    const u32 empty = first_empty + 16 * ring.stage + factors.zero_once_loaded(stages);
#pragma unroll
    for (int index = 0; index < LAYERS * PIECES; ++index) {
      if (index > 0) multiply_piece(index);
      wait_for_mmas<0>();
      pin(part);
      if (index == LAYERS * PIECES - 1) {
        arrive_in_cluster(empty, tells);
        ring.advance(stages);
        stage_x = x + ring.stage * (STAGE_BYTES / 16), stage_y = y + ring.stage * (STAGE_BYTES / 16);
        is_full = ring.full().has_ended(ring.parity);  // The additions hide the time that the answer takes.
      }
#pragma unroll
      for (int i = 0; i < 4 * PIECE; ++i) {
        const int column = index % PIECES * PIECE + i / 4;
        Sum& sum = sums[column].at[i % 4];
        sum += part[i / 4].at[i % 4] * factors.at(column, i % 4);
        asm volatile("" : "+f"(sum));  // This keeps the addition ahead of the next MMAs.
      }
    }
  }

  INLINE void finish() const {
    wait_for_mmas<0>();  // None runs, but the assembler cannot tell, and would wait after each tile's `start`.
    wait_for_turn(0, in_turns && warp < 4);  // The second consumer has passed one more.
  }

 private:
  Patch part[PIECE];
  const bool in_turns;
  u32 stage_x = x, stage_y = y;  // the descriptors of the ring's stage
  bool is_full = false;  // whether the next stage is known to have arrived

  INLINE void multiply_piece(int index) {
    const u32 piece_y = stage_y + index % PIECES * 8 * PIECE * 128 / 16;
    begin_mmas();
#pragma unroll
    for (int i = index / PIECES * 4; i < index / PIECES * 4 + 4; ++i) {
      multiply(part, stage_x + start_of<LayerX>(i) / 16, piece_y + start_of<LayerY>(i) / 16, i % 4 > 0);
    }
    commit_mmas();
  }
};
