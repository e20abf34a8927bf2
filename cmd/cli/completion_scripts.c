#include "base/text.h"
#include "cmd/cli/completion.h"

/* Bash's own words are cut at "=" and ":", and it replaces only the last piece. */
static const char bash[] =
    "_wal_c() {\n"
    "    local line=${COMP_LINE:0:COMP_POINT} words answer\n"
    "    read -ra words <<<\"$line\"\n"
    "    [[ $line != *[[:space:]] ]] || words+=('')\n"
    "    local kept=${words[-1]%\"$2\"}\n"
    "    COMPREPLY=()\n"
    "    while IFS=$'\\t' read -r answer _; do\n"
    "        case $answer in\n"
    "        " COMPLETE_FILES ") compopt -o default ;;\n"
    "        " COMPLETE_DIRECTORIES ") compopt -o dirnames ;;\n"
    "        *) COMPREPLY+=(\"${answer#\"$kept\"}\") ;;\n"
    "        esac\n"
    "    done < <(\"${1/#\\~\\//$HOME/}\" completion bash -- \"${words[@]:1}\" 2>/dev/null)\n"
    "}\n"
    "complete -F _wal_c wal-c\n";

/* It works both as a file on $fpath and when it is sourced. */
static const char zsh[] =
    "#compdef wal-c\n"
    "_wal-c() {\n"
    "    local -a answers=(${(f)\"$(${~words[1]} completion zsh -- \"${(@)words[2,CURRENT-1]}\" \"$PREFIX\" "
    "2>/dev/null)\"})\n"
    "    case $answers[1] in\n"
    "    " COMPLETE_FILES ") compset -P '--[^=]#='; _files ;;\n"
    "    " COMPLETE_DIRECTORIES ") compset -P '--[^=]#='; _files -/ ;;\n"
    "    *) answers=(${answers/$'\\t'/:}); _describe wal-c answers ;;\n"
    "    esac\n"
    "}\n"
    "if [[ $funcstack[1] == _wal-c ]]; then _wal-c \"$@\"; else compdef _wal-c wal-c; fi\n";

static const char fish[] = "function __wal_c_answers\n"
                           "    set -l words (commandline -opc)\n"
                           "    set -l current (commandline -ct)\n"
                           "    set -l program (string replace -r '^~/' $HOME/ -- $words[1])\n"
                           "    $program completion fish -- $words[2..] \"$current\" 2>/dev/null\n"
                           "end\n"
                           "complete -c wal-c -f -a '(__wal_c_answers | string match -v \":*\")'\n"
                           "complete -c wal-c -F -n '__wal_c_answers | string match -q \":*\"'\n";

const char *completion_script(const char *shell)
{
    return text_equal(shell, "bash") ? bash : text_equal(shell, "zsh") ? zsh : fish;
}
