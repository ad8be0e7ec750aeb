# Completes luatrain's recipes and their options in bash, and in zsh after bashcompinit.
# Only installed recipes are asked for their options, so Tab never runs a file of the user's.
_luatrain() {
    local word=${COMP_WORDS[COMP_CWORD]} first=1 recipes words=
    [[ ${COMP_WORDS[1]} == -i ]] && first=2
    recipes=$("$1" --help 2>/dev/null | sed -n '/^Recipes/,$s/^  \([a-z0-9_]*\).*/\1/p')
    if ((COMP_CWORD <= first)); then
        words="$recipes attach new --help --version"
    elif grep -qxF -- "${COMP_WORDS[first]}" <<<"$recipes" && [[ $word == -* ]]; then
        words=$("$1" "${COMP_WORDS[first]}" --help 2>/dev/null |
            sed -n 's/^  --\[no-\]\([a-z0-9_]*\).*/--\1 --no-\1/p; s/^  \(--[a-z0-9_]*\) .*/\1/p')
    fi
    COMPREPLY=()
    while read -r word; do COMPREPLY+=("$word"); done < <(compgen -W "$words" -- "$word")
}
complete -o default -F _luatrain luatrain
