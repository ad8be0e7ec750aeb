/* The SentencePiece library, for C. */
#ifndef LUATRAIN_IO_SPIECE_H
#define LUATRAIN_IO_SPIECE_H

#ifdef __cplusplus
extern "C" {
#endif

#include "core/error.h"
#include "io/ids.h"

typedef struct Spiece Spiece;

typedef enum { PIECE_NORMAL, PIECE_CONTROL, PIECE_UNKNOWN, PIECE_BYTE } PieceKind;

Spiece *spiece_new(Text model, Error *error);
void spiece_free(Spiece *spiece);
int spiece_size(const Spiece *spiece);

/* The id must be below the size. */
Text spiece_piece(const Spiece *spiece, int id, PieceKind *kind);

bool spiece_encode(const Spiece *spiece, const Text *texts, size_t count, Ids *results,
                   Error *error);

/* `flags` are spm_train's. The model is the caller's to free. */
bool spiece_train(const char *flags, const Text *sentences, size_t count, Text *model,
                  Error *error);

#ifdef __cplusplus
}
#endif

#endif
