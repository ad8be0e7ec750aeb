#include "io/spiece.h"

#include <algorithm>
#include <cstring>
#include <exception>
#include <memory>
#include <sentencepiece_processor.h>
#include <sentencepiece_trainer.h>
#include <sstream>

struct Spiece {
    sentencepiece::SentencePieceProcessor processor;
};

namespace {

class Sentences : public sentencepiece::SentenceIterator {
  public:
    Sentences(const Text *texts, size_t count) : next_(texts), end_(texts + count) { load(); }
    bool done() const override { return next_ == end_; }
    void Next() override {
        next_++;
        load();
    }
    const std::string &value() const override { return value_; }
    sentencepiece::util::Status status() const override { return {}; }

  private:
    void load() {
        if (next_ != end_) value_.assign(next_->bytes, next_->size);
    }
    const Text *next_, *end_;
    std::string value_;
};

/* No exception may reach C. */
template <typename Work> bool guarded(Error *error, Work work) {
    try {
        sentencepiece::util::Status status = work();
        return status.ok() || error_set(error, "%s", status.message());
    } catch (const std::exception &problem) {
        return error_set(error, "%s", problem.what());
    }
}

} // namespace

Spiece *spiece_new(Text model, Error *error) {
    std::unique_ptr<Spiece> spiece;
    bool loaded = guarded(error, [&] {
        spiece = std::make_unique<Spiece>();
        return spiece->processor.LoadFromSerializedProto({model.bytes, model.size});
    });
    return loaded ? spiece.release() : nullptr;
}

void spiece_free(Spiece *spiece) {
    delete spiece;
}

int spiece_size(const Spiece *spiece) {
    return spiece->processor.GetPieceSize();
}

Text spiece_piece(const Spiece *spiece, int id, PieceKind *kind) {
    const auto &processor = spiece->processor;
    *kind = processor.IsControl(id)   ? PIECE_CONTROL
            : processor.IsUnknown(id) ? PIECE_UNKNOWN
            : processor.IsByte(id)    ? PIECE_BYTE
                                      : PIECE_NORMAL;
    const std::string &piece = processor.IdToPiece(id);
    return {piece.data(), piece.size()};
}

bool spiece_encode(const Spiece *spiece, const Text *texts, size_t count, Ids *results,
                   Error *error) {
    bool all_done = true;
#pragma omp parallel for schedule(dynamic, count / 256 + 1) if (count > 1)
    for (size_t i = 0; i < count; i++) {
        Error own;
        std::vector<int> ids;
        bool done = guarded(&own, [&] {
            return spiece->processor.Encode({texts[i].bytes, texts[i].size}, &ids);
        });
        if (done && (ids_reserve(&results[i], ids.size()) || error_set(&own, "out of memory"))) {
            std::copy(ids.begin(), ids.end(), results[i].ids);
            results[i].count = ids.size();
            continue;
        }
#pragma omp critical
        all_done = error_set(error, "%s", own.message);
    }
    return all_done;
}

bool spiece_train(const char *flags, const Text *sentences, size_t count, Text *model,
                  Error *error) {
    std::string proto;
    bool trained = guarded(error, [&] {
        Sentences iterator(sentences, count);
        std::unordered_map<std::string, std::string> settings; /* given as text, they get printed */
        std::istringstream words(flags);
        for (std::string word; words >> word;)
            settings[word.substr(2, word.find('=') - 2)] = word.substr(word.find('=') + 1);
        return sentencepiece::SentencePieceTrainer::Train(settings, &iterator, &proto);
    });
    if (!trained) return false;
    char *copy = static_cast<char *>(malloc(proto.size() + 1));
    if (!copy) return error_set(error, "out of memory");
    std::memcpy(copy, proto.data(), proto.size());
    *model = {copy, proto.size()};
    return true;
}
